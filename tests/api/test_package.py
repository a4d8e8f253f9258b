import re
import subprocess
import sys

TYPED = """\
from typing import assert_type
from mulligan import App, Job, on, types

app = App()

@app.task
def plain(url: str) -> str: return url

@app.task(timeout="5s", retry=[on(OSError).retry("1s")])
async def coroutine(url: str) -> str: return url

async def use() -> None:
    assert_type(plain.enqueue("u"), Job[str])
    assert_type(coroutine.using(delay=1).enqueue("u"), Job[str])
    assert_type(await coroutine.aenqueue("u"), Job[str])
    assert_type(app.enqueue_many([plain.prepare("u")]), list[Job[str]])
    assert_type(plain("u") + await coroutine("u"), str)
    assert_type(plain.prepare("u"), types.Prepared[str])
    assert_type(app.admin.causes(), list[types.Cause])
    plain.enqueue(1)  # wrong
    plain.using(delay=1).enqueue(1)  # wrong
    plain.prepare()  # wrong
    plain.using(dealy=1)  # wrong
    coroutine.enqueue(1)  # wrong
    await coroutine.using(delay=1).aenqueue(url=1)  # wrong

async def in_steps() -> None:
    from mulligan import JobFailed, current_job

    async def fetch(url: str) -> bytes:
        return b""

    job = current_job()
    assert_type(job.step("a", str.encode, "x"), bytes)
    assert_type(await job.astep("b", fetch, url="x"), bytes)
    assert_type(await job.agather("c", [coroutine.prepare("x")]), list[str])
    assert_type(job.gather("d", [coroutine.prepare("x")], return_exceptions=True), list[str | JobFailed])
    assert_type(job.receive("e", type=int), int)
    job.step("f", str.encode, 1)  # wrong
    await job.astep("g", fetch, url=1)  # wrong
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_mypy_catches_wrong_arguments_and_infers_the_result(tmp_path, request):
    (tmp_path / "typed.py").write_text(TYPED)
    cache = request.config.cache.mkdir("mypy")
    output = python(tmp_path, "-m", "mypy", "--strict", f"--cache-dir={cache}", "typed.py").stdout
    wrong = {str(number) for number, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"typed\.py:(\d+): error", output)) == wrong, output


def test_importing_and_declaring_open_nothing_and_load_nothing_heavy(tmp_path):
    script = (
        "import sys, mulligan; mulligan.App().task(lambda: None);"
        "print({'asyncio', 'typer', 'rich', 'sqlite3', 'psycopg', 'mulligan.types'} & set(sys.modules))"
    )
    assert python(tmp_path, "-c", script).stdout == "set()\n"
    assert list(tmp_path.iterdir()) == []


def test_a_supervisor_loads_no_event_loop_unless_a_broker_needs_one(tmp_path):
    script = "import sys, mulligan._cli.worker, mulligan._worker.supervisor; print('asyncio' in sys.modules)"
    assert python(tmp_path, "-c", script).stdout == "False\n"
