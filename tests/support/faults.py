"""Holding a job at a known moment, so that a test can kill it there or start something beside it."""

import time

# A sitecustomize.py. The package writes a file under a temporary name and then renames it, so the hook
# watches renames. It leaves a mark for each hang, and sleeps until it is released, for ten minutes at most.
HOOK = """import os, sys, time
seen = []
def hook(event, arguments):
    if event == "os.rename" and {name!r} in str(arguments[1]):
        seen.append(1)
        marks = os.listdir({marks!r})
        if len(seen) >= {nth} and len(marks) < {times}:
            open(os.path.join({marks!r}, str(len(marks))), "w").close()
            for _ in range(6000):
                if os.path.exists({marks!r} + ".released"):
                    break
                time.sleep(0.1)
sys.addaudithook(hook)
"""


class Hang:
    """Makes a job hang at its `nth` write of a file whose path holds `name`.

    Put `folder` on the job's PYTHONPATH. After `times` hangs in all, later attempts run through.
    """

    def __init__(self, folder, name, nth=1, times=1):
        self.folder = folder
        self.marks = folder / "marks"
        self.marks.mkdir(parents=True)
        hook = HOOK.format(name=name, marks=str(self.marks), nth=nth, times=times)
        (folder / "sitecustomize.py").write_text(hook)

    def release(self):
        """Let every hanging job go on."""
        self.marks.with_suffix(".released").touch()

    def wait(self, process, times=1):
        """Wait until there have been this many hangs. Fail with the process's output if it ends first."""
        while len(list(self.marks.iterdir())) < times:
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.1)
