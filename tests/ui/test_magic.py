import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import kbench as kb

FILL = "__global__ void fill(float* y) {\n  y[threadIdx.x] = VALUE;\n}\n"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    settings = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell(config=settings, ipython_dir=str(tmp_path_factory.mktemp("ipython")))
    shell.run_line_magic("load_ext", "kbench")
    yield shell
    shell.restore_sys_module_state()
    shell.cleanup()


def filled(kernel, threads=1):
    return kb.run(kernel, kb.out(1, "float32"), grid=1, block=threads)


def test_the_kernel_takes_its_own_name_and_the_cells_line_numbers(shell):
    shell.run_cell(f"%%cuda -DVALUE=3 --use_fast_math\n{FILL}").raise_error()
    kernel = shell.user_ns["fill"]
    assert (kernel.attrs, filled(kernel).outputs[0][0]) == ({"VALUE": 3}, 3)
    assert filled(kernel, threads=2).findings[0].line == 3


def test_a_variable_a_template_and_defines_as_c_reads_them(shell):
    shell.user_ns["octal"] = "010"
    shell.run_cell_magic(
        "cuda", 'mine "fill<float, 2>" -D VALUE={octal} -DFLAG', f"template <class, int>\n{FILL}"
    )
    assert shell.user_ns["mine"].attrs == {"VALUE": "010", "FLAG": 1}
    np.testing.assert_array_equal(filled(shell.user_ns["mine"]).outputs[0], [8])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", r"kernel.cu:3: .*VALUE"),
        ("a b c", "Write a variable"),
        ("'open", "quotation"),
        ("k other -DVALUE", "fill"),
    ],
)
def test_a_mistake_is_told_without_a_traceback(shell, line, words):
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("cuda", line, FILL)


def test_blank_lines_above_it_count_and_a_comment_is_no_option(shell):
    shell.run_cell(f"\n \n%%cuda -DVALUE=3 '-DNOTE=a #b'  # it's -DVALUE=4\n{FILL}").raise_error()
    assert shell.user_ns["fill"].attrs == {"VALUE": 3, "NOTE": "a #b"}
    assert filled(shell.user_ns["fill"], threads=2).findings[0].line == 5
