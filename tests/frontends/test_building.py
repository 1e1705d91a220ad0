"""Building against the SDK: the cache, users' own builds and primitives, and what goes wrong."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from xpusim.cli import main
from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.frontends.cpp import toolchain
from xpusim.frontends.cpp.kit import build_program, installed_kit

EXAMPLES = Path(__file__).parents[2] / "examples" / "cpp"
OPENING = '#include "xpu/xdnn.h"\nnamespace xpu = baidu::xpu::api;\n'
CUBE = """
from xpusim import sim
from xpusim.devices import xdnn

@xdnn.primitive
def cubed(ctx, x: xdnn.In, y: xdnn.Out, length: int, gain: float = 2.0):
    def compute(x, y):
        y[...] = gain * x**3
    work = sim.Streaming(length, x.dtype, ops=3)
    reads, writes = {"x": x.view(length)}, {"y": y.view(length)}
    ctx.submit("cubed", reads=reads, writes=writes, work=work, compute=compute)
"""
CUBING = """xpu::ctx_guard guard(ctx);
float *x = guard.alloc<float>(2), y;
xpu::constant(ctx, x, 1, 3);
xpu::cubed<float>(ctx, x, x + 1, 1);
xpu::do_device2host(ctx, x + 1, &y, 4);
return y;"""


def program(body, name="main.cc"):
    Path(name).write_text(f"{OPENING}int main() {{ auto* ctx = xpu::create_context();\n{body}\n}}")
    return name


@pytest.fixture
def commands(monkeypatch):
    """What the compiler is asked, once the SDK is there."""
    installed_kit()
    asked, real = [], toolchain._run
    monkeypatch.setattr(toolchain, "_run", lambda given: asked.append(given) or real(given))
    return asked


def test_only_a_change_to_a_source_a_header_or_a_flag_compiles_again(
    execute, commands, monkeypatch
):
    Path("my $ header.h").write_text("#define STATUS 3")
    Path("main.cc").write_text('#include "my $ header.h"\nint main() { return STATUS + EXTRA; }')
    monkeypatch.setenv("CXXFLAGS", "-DEXTRA=0")
    assert (execute("main.cc").status, len(commands)) == (3, 2)
    Path("main.cc").touch()
    assert (execute("main.cc").status, len(commands)) == (3, 2)
    Path("my $ header.h").write_text("#define STATUS 4")
    assert execute("main.cc").status == 4
    monkeypatch.setenv("CXXFLAGS", "-DEXTRA=1")
    assert execute("main.cc").status == 5


def test_a_save_during_the_compile_is_not_missed(execute, monkeypatch):
    installed_kit()
    real = toolchain._run

    def compile_and_save(arguments):
        real(arguments)
        program("return 4;")

    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "_run", compile_and_save)
        assert execute(program("return 3;")).status == 3
    assert execute("main.cc").status == 4


def test_a_system_header_or_an_archive_that_changes_is_not_missed(execute, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-isystem .")
    monkeypatch.setenv("LDFLAGS", "-L . -lmine")
    Path("main.cc").write_text("#include <mine.h>\nint f();\nint main() { return f() + MORE; }")
    for more, value in ((0, 3), (0, 4), (1, 4)):
        Path("mine.h").write_text(f"#define MORE {more}")
        Path("f.cc").write_text(f"int f() {{ return {value}; }}")
        subprocess.run("c++ -c f.cc && ar rcs libmine.a f.o", shell=True, check=True)
        assert execute("main.cc").status == more + value


def test_two_buffers_from_one_line_take_neither_name(execute):
    body = "xpu::ctx_guard g(ctx);\nfloat *a = g.alloc<float>(8), *b = g.alloc<float>(4);\n"
    (finding,) = execute(program(body + "xpu::constant(ctx, b, 8, 0);")).report["findings"]
    assert finding["buffer"].startswith("scratch")


def test_further_sources_are_linked_in(execute):
    Path("other.cpp").write_text("int other() { return 6; }")
    assert execute("--load", "other.cpp", program("int other(); return other();")).status == 6


def test_builds_of_one_source_at_once_all_succeed(compiler, tmp_path):
    (tmp_path / "main.cc").write_text("int main() {}")
    kit = installed_kit()
    with ThreadPoolExecutor(3) as pool:
        built = set(pool.map(lambda _: build_program(kit, [tmp_path / "main.cc"]), range(3)))
    assert [each.is_file() for each in built] == [True]


def sdk(capfd, *options):
    with pytest.raises(SystemExit):
        main(["sdk", *options])
    return capfd.readouterr().out.strip()


@pytest.mark.parametrize("how", ["flags", "vendor", "cmake"])
def test_an_existing_build_gives_an_executable_with_lines(execute, capfd, how):
    source = EXAMPLES / "row_sums.cc"
    if how == "flags":
        subprocess.run(["c++", *shlex.split(sdk(capfd)), "-std=c++11", source], check=True)
    elif how == "vendor":
        root = sdk(capfd, "--prefix")
        flags = ["-g", "-no-pie", f"-I{root}/include", f"-L{root}/so", "-lxpuapi", "-lxpurt"]
        subprocess.run(["c++", source, *flags], check=True)
    else:
        if not shutil.which("cmake"):
            pytest.skip("there is no cmake on the PATH")
        Path("CMakeLists.txt").write_text(f"project(p CXX)\nadd_executable(a.out {source})")
        flags = {"CXXFLAGS": sdk(capfd, "--cflags"), "LDFLAGS": sdk(capfd, "--libs")}
        for arguments in (["-DCMAKE_BUILD_TYPE=Release", "."], ["--build", "."]):
            subprocess.run(["cmake", *arguments], env=os.environ | flags, check=True)
    assert ("out-of-bounds-read", 16) in execute("a.out").findings
    if how != "vendor":
        alone = subprocess.run("./a.out", capture_output=True, text=True)
        assert (alone.returncode, "run it as `xpusim exec" in alone.stderr) == (2, True)


def test_a_user_adds_a_primitive_in_a_few_lines(execute):
    Path("mine.py").write_text(CUBE)
    done = execute("--load", "mine.py", program(CUBING))
    assert (done.status, done.report["launches"][-1]["name"]) == (54, "cubed")
    assert "cubed" not in declarations()


def test_an_error_in_a_users_primitive_keeps_its_traceback_and_the_report(execute):
    Path("mine.py").write_text(CUBE.replace("gain * x**3", "1 // 0"))
    done = execute("--load", "mine.py", program(CUBING))
    assert (done.status, len(done.report["launches"])) == (2, 1)
    assert 'File "mine.py", line 8' in done.err


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (CUBING, "does not have:\n  cubed, used at"),
        ("xpu::plugin::fast<float>(ctx);", "plugin, used at"),
        ("xpu::reduce_sun(ctx);", "(it has reduce_sum)"),
        ("using namespace xpu; cubed<float>(ctx);", "cubed, used at"),
        ("xpu_teleport(ctx);", "xpu_teleport, used at"),
        ("}\n#include <xfa/flash_api.h>\n{", "includes xfa/flash_api.h, which"),
        ("xpu::transpose<float>(ctx, nullptr);", "const Ints& xshape, const Ints& permute)"),
        ("int x = ;", "main.cc:4:9: error"),
        ("void absent(); absent();", "undefined reference"),
    ],
    ids=range(9),
)
def test_a_build_that_fails_exits_2_with_its_cause(execute, body, said):
    done = execute(program(body))
    assert (done.status, done.report) == (2, None)
    assert said in done.err
    assert len(done.err.splitlines()) < 10


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("PATH", "", "apt install g++"),
        ("CXX", "no-such-compiler", "$CXX names no-such-compiler"),
        ("CXXFLAGS", "'", "$CXXFLAGS cannot be read"),
        ("XPUSIM_CACHE", "/dev/null/x", "Set XPUSIM_CACHE"),
    ],
)
def test_a_missing_tool_exits_2_with_the_fix(execute, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    done = execute(EXAMPLES / "row_sums.cc")
    assert (done.status, said in done.err, "Traceback" in done.err) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.cc"], "Cannot read absent.cc"),
        (["absent"], "There is no program absent"),
        (["true"], "did not use xpusim's library"),
        ([EXAMPLES], "neither C++ source nor an executable"),
        (["-d", "t4", "true"], "drive Kunlun cards"),
        (["--cards", "0", "true"], "--cards must be"),
        (["--load", "notes.txt", "true"], "C++ sources and Python files"),
        (["--csv", EXAMPLES / "row_sums.cc", EXAMPLES / "row_sums.cc"], "would overwrite"),
    ],
)
def test_bad_input_exits_2(execute, arguments, said):
    done = execute(*arguments)
    assert (done.status, done.report) == (2, None)
    assert said in done.err


def test_every_primitive_can_be_instantiated(compiler, tmp_path):
    """Each is called with arguments of its declared types, which also finds ambiguous overloads."""
    calls = []
    for each in declarations().values():
        names = [name.split()[0] for name in each.templates]
        types = {name: "int" if name.startswith("TI") else "float" for name in names}
        usings = "".join(f"using {name} = {to}; " for name, to in types.items())
        given = [
            f"value<{argument.cpp_type}>()" for argument in each.arguments if not argument.is_type
        ]
        call = f"{each.cpp_name}{f'<{chr(44).join(names)}>' if names else ''}"
        calls.append(
            f"void use_{each.name}() {{ {usings}{call}({', '.join(['nullptr', *given])}); }}"
        )
    source = tmp_path / "all.cc"
    head = f"{OPENING}using namespace xpu;\ntemplate <typename T> T value();\n"
    source.write_text(head + "\n".join(calls))
    flags = [*installed_kit().compile_flags, "-std=c++11", "-Wall", "-Wno-unused", "-Werror"]
    done = subprocess.run(["c++", *flags, "-fsyntax-only", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
