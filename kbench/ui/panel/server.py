"""Serves the Panel page on loopback, behind a token: whoever reaches it can compile and run code."""

import secrets
import webbrowser
from typing import Any

import panel
from bokeh.server.auth_provider import AuthProvider
from panel.io.server import get_server
from tornado.web import RequestHandler

from kbench.core.errors import Error
from kbench.core.program import Program
from kbench.core.run import Run
from kbench.ui.panel.page import Page
from kbench.ui.panel.tabs import Tabs
from kbench.ui.report import PAGE_STYLE

ADDRESS = "127.0.0.1"

_LOGIN = f"""<!doctype html>
<html lang="en">
<title>kbench</title>
<link rel="icon" href="data:,">
<style>{PAGE_STYLE} form {{ margin-top: 20vh; text-align: center; font: 15px system-ui, sans-serif; }}</style>
<form action="/login">
<p>Enter the token that <code>kbench serve</code> printed.</p>
<input name="token" type="password" aria-label="Token" autofocus> <button>Open</button>
</form>
</html>
"""


class _TokenGate(AuthProvider):
    def __init__(self, token: str) -> None:
        self._token = token
        # Cookies ignore ports, so two servers need two names.
        self._cookie = f"kbench-{secrets.token_hex(4)}"
        super().__init__()

    def _fits(self, offered: str | None) -> bool:
        return secrets.compare_digest((offered or "").encode(), self._token.encode())

    @property
    def get_user(self) -> Any:
        return lambda request: "user" if self._fits(request.get_cookie(self._cookie)) else None

    @property
    def login_url(self) -> str:
        return "/login"

    @property
    def login_handler(self) -> type[RequestHandler]:
        gate = self

        class Login(RequestHandler):
            def head(self) -> None:
                """Tells a page that has lost its connection whether this is still its server."""
                self.set_status(200 if gate.get_user(self) else 401)

            def get(self) -> None:
                if gate._fits(self.get_argument("token", None)):
                    self.set_cookie(gate._cookie, gate._token, httponly=True, samesite="Strict")
                    self.redirect("/")
                else:
                    self.set_status(401)
                    self.write(_LOGIN)

        return Login


def serve(shown: Run | Program, *, port: int = 0, open_browser: bool = False) -> None:
    """Print an address with a fresh token, and serve `shown` there until interrupted. Port 0 picks one."""
    token = secrets.token_urlsafe(24)
    tabs = Tabs(shown)
    panel.config.raw_css.append(f"{PAGE_STYLE} html, body {{ height: auto; margin: 0 auto; padding: 8px; }}")
    try:
        server = get_server(
            lambda: Page(tabs).layout,
            address=ADDRESS,
            port=port,
            title="kbench",
            location=False,
            auth_provider=_TokenGate(token),
        )
    except OSError as error:
        raise Error(f"Cannot serve on port {port}: {error.strerror}. Choose another port.") from error
    url = f"http://localhost:{server.port}/login?token={token}"
    print(f"The workbench is at {url}\nPress Ctrl+C to stop it.", flush=True)
    if open_browser:
        webbrowser.open(url)
    server.start()
    server.io_loop.start()
