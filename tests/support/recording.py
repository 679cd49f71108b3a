"""A run of `ampscope record`, and its database."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import time

from support import AMPSCOPE, ampscope, report


class Recording:
    """A run of `ampscope record` in a test's folder."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "run.db"
        self.spool = folder / "run.db.spool"
        self.started = []

    def record(self, *command, flags=(), **options):
        return ampscope("record", "-o", self.path, *flags, "--", *command, cwd=self.folder, **options)

    def start(self, *command, flags=()):
        """Returns once the job has printed "ready". It goes on when its input closes."""
        process = subprocess.Popen(
            [str(word) for word in (AMPSCOPE, "record", "-o", self.path, *flags, "--", *command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            start_new_session=True,
        )
        self.started.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    def kill(self, process):
        """SIGKILL for `record` and its job. The pipes close when both are gone."""
        os.killpg(process.pid, signal.SIGKILL)
        process.stdout.read()
        process.communicate()
        # A dying process may close its pipes a moment before it gives up the spool's lock.
        with contextlib.suppress(ProcessLookupError):
            for _ in range(100):
                os.killpg(process.pid, 0)
                time.sleep(0.005)

    def import_spool(self):
        ampscope("import", "--force", self.spool, "-o", self.path)

    def rows(self, query):
        with contextlib.closing(sqlite3.connect(self.path)) as database:
            return database.execute(query).fetchall()

    def value(self, query):
        [(value,)] = self.rows(query)
        return value

    def counts(self):
        """Of ranges, by name."""
        return dict(self.rows("SELECT name, count(*) FROM ranges GROUP BY name"))

    def losses(self):
        return dict(self.rows("SELECT id, count FROM data_quality"))

    def report(self):
        return report(self.path)
