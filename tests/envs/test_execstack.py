"""Real libraries, read back by the real loader.

From 2.41, glibc refuses a library that asks for an executable stack. Earlier ones grant it, which
shows in /proc/self/maps, so these tests can fail on either.
"""

import platform
import shutil
import struct
import subprocess
import sys
from importlib import metadata

import pytest

from probe_matrix.core.usage_error import InputError
from probe_matrix.envs import build, execstack
from probe_matrix.envs.provision import provision
from support.wheels import Index, isolate

COMPILER = shutil.which("cc")
pytestmark = pytest.mark.skipif(sys.platform != "linux" or not COMPILER, reason="needs Linux's cc")

LOAD = "import ctypes; answer = ctypes.CDLL(__path__[0] + '/lib/libtorch_cpu.so.1').answer()"
REPORT = """
import torch
print(torch.answer, *(line.split()[1] for line in open("/proc/self/maps") if "[stack]" in line))
"""
PT_GNU_STACK = struct.pack("<I", 0x6474E551)


def compiled(folder, stack):
    (folder / "answer.c").write_text("int answer(void) { return 42; }")
    command = [COMPILER, "-shared", "-fPIC", f"-Wl,--build-id,-z,{stack}", "answer.c", "-o", "out"]
    subprocess.run(command, cwd=folder, check=True)
    return (folder / "out").read_bytes()


@pytest.fixture(scope="module")
def flagged(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("cc"), "execstack")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("cc"), "noexecstack")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    index = Index(tmp_path / "index")
    isolate(monkeypatch, tmp_path, index)
    monkeypatch.setenv("UV_LINK_MODE", "hardlink")

    def add(library, source=LOAD, **others):
        files = {"libtorch_cpu.so.1": library} | {f"{k}.so": v for k, v in others.items()}
        data = {f"torch/lib/{name}": content for name, content in files.items()}
        index.add("torch", "1.12.1", source=source, data=data)

    return add


def answer_and_stack(python):
    """As a `repro` script is run: by the interpreter alone, with no variable of ours."""
    return subprocess.check_output([python, "-I", "-c", REPORT], env={}, text=True).split()


def libraries(python):
    return next(python.parent.parent.glob("lib/*/site-packages/torch/lib"))


@pytest.mark.parametrize("link_mode", ["hardlink", "symlink", "copy"])
def test_a_library_needs_no_executable_stack_and_uvs_copy_is_untouched(
    publish, flagged, tmp_path, monkeypatch, link_mode
):
    monkeypatch.setenv("UV_LINK_MODE", link_mode)
    publish(flagged)
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]
    cached = {path.read_bytes() for path in tmp_path.glob("uv-cache/**/libtorch_cpu.so.1")}
    assert cached == {flagged}


def test_the_flag_is_cleared_before_the_first_import(publish, flagged):
    refusal = "assert not any('rwxp' in l and '[stack]' in l for l in open('/proc/self/maps'))"
    publish(flagged, f"{LOAD}\n{refusal}")
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere, no header means no flag")
def test_a_library_without_a_stack_header_gets_one(publish, sound):
    publish(sound.replace(PT_GNU_STACK, struct.pack("<I", 0x60000000), 1))
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]


def test_a_cached_environment_with_the_flag_is_mended_offline(
    publish, flagged, tmp_path, monkeypatch
):
    publish(flagged, source="")  # It loads nothing yet, so that it builds on every glibc.
    with monkeypatch.context() as earlier:
        earlier.setattr(build, "clear_executable_stacks", lambda folder: None)
        python = provision("1.12.1")
    (libraries(python).parent / "__init__.py").write_text(LOAD)
    assert (libraries(python) / "libtorch_cpu.so.1").read_bytes() == flagged
    shutil.rmtree(tmp_path / "index")
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]


def test_other_files_stay_shared_with_uvs_cache(publish, sound, flagged, tmp_path):
    publish(sound, script=b"INPUT(-lc)", empty=b"", truncated=flagged[:100])
    installed = list(libraries(provision("1.12.1")).iterdir())
    cached = [path for path in tmp_path.glob("uv-cache/**/*") if path.is_file()]
    copies = [path.name for path in installed if not any(map(path.samefile, cached))]
    assert (len(installed), copies) == (4, [])


def test_a_library_is_read_once_and_again_when_the_user_replaces_it(
    publish, sound, flagged, monkeypatch
):
    publish(sound, other=sound)
    library = libraries(provision("1.12.1")) / "libtorch_cpu.so.1"
    read, run = [], execstack._patchelf
    monkeypatch.setattr(execstack, "_patchelf", lambda *it: read.append(it[-1]) or run(*it))
    provision("1.12.1")
    assert read == []

    library.unlink()
    library.write_bytes(flagged)
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]
    assert set(read) == {library}


def test_a_full_disk_is_named_and_the_next_run_tries_again(publish, sound, flagged):
    publish(sound)
    library = libraries(provision("1.12.1")) / "libtorch_cpu.so.1"
    library.unlink()
    library.write_bytes(flagged)
    library.with_name(".libtorch_cpu.so.1.tmp").symlink_to("/dev/full")
    with pytest.raises(InputError, match=r"flag of .*libtorch_cpu\.so\.1: .*No space left"):
        provision("1.12.1")
    assert answer_and_stack(provision("1.12.1")) == ["42", "rw-p"]


def test_a_missing_patchelf_is_named(publish, flagged, monkeypatch):
    publish(flagged)
    execstack._program.cache_clear()
    monkeypatch.setattr(metadata, "files", lambda name: metadata.distribution("not-installed"))
    with pytest.raises(InputError, match="is missing: pip install patchelf"):
        provision("1.12.1")
