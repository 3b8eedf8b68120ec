from kbench.cli import copy_notebooks, main


def test_demo_names_the_fault_and_writes_its_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert "uninitialized" in printed and "total[3]" in printed
    assert str(tmp_path / "kbench-demo.html") in printed
    assert "total[3]" in (tmp_path / "kbench-demo.html").read_text("utf-8")


def test_a_report_that_cannot_be_written_is_a_plain_error(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path / "missing" / "report.html")]) == 2
    assert "Cannot write the report" in capsys.readouterr().err


def test_the_users_notebooks_are_never_overwritten(tmp_path):
    tour = copy_notebooks(tmp_path)[0]
    assert tour.name == "01_tour.ipynb"
    tour.write_text("my work")
    assert copy_notebooks(tmp_path)[0].read_text() == "my work"
