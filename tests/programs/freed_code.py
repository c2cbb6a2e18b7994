"""Compiles and frees two functions alternately, so that CPython reuses their addresses."""


def run_function(file: str) -> None:
    namespace: dict = {}
    source = f"def read_{file}():\n for _ in range(5): open('/proc/{file}', 'rb', 0).read()"
    exec(source, namespace)  # noqa: S102 - each call must create a new code object
    namespace.popitem()[1]()


for index in range(10_000):
    run_function("version" if index % 2 else "loadavg")
