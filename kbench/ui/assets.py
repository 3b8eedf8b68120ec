"""The front end, as `npm run build` bundles it from the `web` folder."""

from importlib.resources import files


def asset(name: str) -> str:
    return files("kbench.ui").joinpath("static", name).read_text(encoding="utf-8")


def views_module(render: str) -> str:
    """The views as an ES module whose `render` is the named export of web/views.js."""
    return f"{asset('views.js')}\nexport default {{ render: kbench.{render} }};\n"
