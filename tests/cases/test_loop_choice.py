"""Which loop is guessed from a script's text. The right one is marked `# this`."""

import textwrap

import pytest

from leakmatrix.cases.stepping import StepOptions, plan_steps
from leakmatrix.errors import InputError

SCRIPTS = {
    "main-guard": """
        def main():
            while not done():  # this
                work()
        if __name__ == "__main__":
            main()
    """,
    "method-after-set-up": """
        class Agent:
            def __init__(self):
                self.layers = []
                for size in range(500):
                    self.layers.append(make(size))
            def run(self):
                for i in range(100):  # this
                    self.act()
        Agent().run()
    """,
    "coroutine": """
        async def serve():
            async for request in requests():  # this
                await handle(request)
        asyncio.run(serve())
    """,
    "tqdm-between-loading-and-printing": """
        data = []
        for path in glob("*.png"):
            data.append(load(path))
        for i in tqdm(range(1000)):  # this
            model.fit(data)
        for name, value in scores.items():
            print(name, value)
    """,
    "training-after-busy-loading": """
        rows = []
        for i in range(100_000):
            shuffle(row)
            rows.append(row)
        for epoch in range(20):  # this
            fit(rows)
    """,
    "few-epochs": """
        def train_one():
            for batch in loader:  # this
                model(batch)
        for epoch in range(3):
            train_one()
    """,
    "many-episodes": """
        EPISODES = 500
        for episode in range(EPISODES):  # this
            while not done:
                done = env.step()
    """,
    "fed-by-a-generator": """
        def batches():
            while True:
                yield load()
        for batch in batches():  # this
            model(batch)
    """,
    "unused-function": """
        def train_old():
            for step in range(100000):
                model(step)
        for i in range(100):  # this
            work()
    """,
    "compiled-helper": """
        @numba.njit(cache=True)
        def total(values):
            for value in values:
                add(value)
        for _ in range(5):  # this
            total(x)
    """,
    "workers-started-and-joined": """
        def work():
            while True:  # this
                handle(queue.get())
        threads = [Thread(target=work) for _ in range(4)]
        threads.append(Thread(target=work))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """,
    "recursion": """
        def walk(node):
            for child in node:
                walk(child)
        for _ in range(1000):  # this
            walk(tree)
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_loop_that_does_the_work_is_guessed(name):
    source = textwrap.dedent(SCRIPTS[name])
    marked = source[: source.index("# this")].count("\n") + 1
    assert plan_steps(source, name, StepOptions()).first.loop_line == marked


def test_a_line_without_a_loop_is_refused_with_those_that_have_one():
    with pytest.raises(InputError, match=r"no loop on line 1\. Give --loop one of \[2\]"):
        plan_steps("x = 1\nwhile x: pass", "script.py", StepOptions(loop_line=1))
