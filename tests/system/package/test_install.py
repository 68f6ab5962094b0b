"""`make install` and `make uninstall`, on what is already built. `run` beside this builds from scratch."""

import os
import re
import shutil
import subprocess

import pytest

from tests.paths import BUILD, TOP

FILES = {
    "bin/tcc",
    "include/tx.h",
    "lib/libtx.a",
    "lib/libtx.so",
    "lib/libtx.so.1",
    "lib/pkgconfig/tx.pc",
    "share/man/man1/tcc.1",
    "share/tx/vscode/language-configuration.json",
    "share/tx/vscode/package.json",
    "share/tx/vscode/tx.tmLanguage.json",
    "share/vim/vimfiles/ftdetect/tx.vim",
    "share/vim/vimfiles/ftplugin/tx.vim",
    "share/vim/vimfiles/syntax/tx.vim",
}


def make(target, prefix, *settings, fails=False, path=os.environ["PATH"]):
    """Returns standard error."""
    words = ["make", "-C", TOP, "--old-file=all", f"BUILD={BUILD}", f"PREFIX={prefix}", target, *settings]
    done = subprocess.run(words, env={"PATH": path}, umask=0o077, capture_output=True, text=True)
    assert (done.returncode != 0) == fails, done.stderr
    return done.stderr


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def output(*words):
    return subprocess.check_output(words, text=True, stderr=subprocess.STDOUT)


def flags(libdir):
    return output(
        "env", f"PKG_CONFIG_PATH={libdir}/pkgconfig", "pkg-config", "--cflags", "--libs", "tx"
    ).strip()


def plant(path):
    path.parent.mkdir(parents=True)
    path.write_text("Tiny C Compiler")
    path.chmod(0o755)


def test_destdir_holds_everything_and_is_named_nowhere(tmp_path):
    prefix, stage = tmp_path / "prefix", tmp_path / "the packager's stage"
    staged = stage / prefix.relative_to("/")
    for _ in range(2):  # the second is an upgrade
        make("install", prefix, f"DESTDIR={stage}")
    assert files(staged) == FILES
    assert not prefix.exists()
    assert all(path.stat().st_mode & 0o004 for path in stage.rglob("*"))
    assert os.readlink(staged / "lib/libtx.so") == "libtx.so.1"
    assert flags(staged / "lib") == f"-I{prefix}/include -L{prefix}/lib -ltx"

    (staged / "lib/libother.so").touch()
    make("uninstall", prefix, f"DESTDIR={stage}")
    assert files(staged) == {"lib/libother.so"}
    assert not (staged / "share/tx").exists()


def test_pkg_config_follows_libdir_and_keeps_spaces(tmp_path):
    make("install", tmp_path / "a b", f"LIBDIR={tmp_path}/lib64")
    assert flags(tmp_path / "lib64") == rf"-I{tmp_path}/a\ b/include -L{tmp_path}/lib64 -ltx"


@pytest.mark.parametrize("target", ["install", "uninstall"])
@pytest.mark.parametrize("name", ["bin/tcc", "share/man/man1/tcc.1"])
def test_another_tcc_is_left_alone(tmp_path, target, name):
    plant(tmp_path / name)
    assert f"make {target} COMMAND=" in make(target, tmp_path, fails=True)
    assert files(tmp_path) == {name}
    assert (tmp_path / name).read_text() == "Tiny C Compiler"


def test_another_tcc_on_the_path_draws_a_note(tmp_path):
    plant(tmp_path / "other/tcc")
    path = f"{tmp_path}/other:{os.environ['PATH']}"
    assert "other/tcc is another program" in make("install", tmp_path / "prefix", path=path)


def test_another_name(tmp_path):
    plant(tmp_path / "bin/tcc")
    make("install", tmp_path, "COMMAND=txc")
    assert files(tmp_path) ^ FILES == {"bin/txc", "share/man/man1/txc.1", "share/man/man1/tcc.1"}
    assert "tensor program" in output(tmp_path / "bin/txc", "--help")
    manual = (tmp_path / "share/man/man1/txc.1").read_text()
    assert ".SH NAME\ntxc " in manual
    assert "@" not in manual
    make("uninstall", tmp_path, "COMMAND=txc")
    assert files(tmp_path) == {"bin/tcc"}
    assert (tmp_path / "bin/tcc").read_text() == "Tiny C Compiler"


@pytest.mark.parametrize("setting", ["PREFIX=relative", "COMMAND=", "COMMAND=a/b"])
def test_bad_settings_are_refused(tmp_path, setting):
    error = make("install", "/prefix", f"DESTDIR={tmp_path}/", setting, fails=True)
    assert f"error: {setting.split('=')[0]}" in error
    assert not files(tmp_path)


def test_man_page_has_the_options_of_help():
    in_help = re.findall(r"(?m)^  (-[-\w]+)", output(BUILD / "tcc", "--help"))
    manual = (TOP / "man/tcc.1.in").read_text().replace(r"\-", "-")
    assert "--check" in in_help
    assert re.findall(r"(?m)^\.TP\n\.BI? (-[-\w]+)", manual) == in_help


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_man_page_draws_no_warning():
    assert output("groff", "-man", "-Tutf8", "-ww", "-z", TOP / "man/tcc.1.in") == ""


def test_stripped_library_is_small(tmp_path):
    if re.search("__[a-z]+san_", output("nm", "--dynamic", BUILD / "libtx.so")):
        pytest.skip("built with a sanitizer")
    output("strip", "-o", tmp_path / "stripped", BUILD / "libtx.so")
    assert (tmp_path / "stripped").stat().st_size < 2_000_000
