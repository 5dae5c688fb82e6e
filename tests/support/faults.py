"""Stopping a job at a known moment."""

import time

# The job hangs as it renames a file that it has written, the given number of times, until it is ended.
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
    def __init__(self, folder, name, nth=1, times=1):
        """Put `folder` on PYTHONPATH. A job hangs at its nth write of `name`; later attempts do not."""
        self.folder, self.marks = folder, folder / "marks"
        self.marks.mkdir(parents=True)
        (folder / "sitecustomize.py").write_text(
            HOOK.format(name=name, marks=str(self.marks), nth=nth, times=times)
        )

    def release(self):
        self.marks.with_suffix(".released").touch()

    def wait(self, process, times=1):
        while len(list(self.marks.iterdir())) < times:
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.1)
