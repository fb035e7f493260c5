"""Memory, open files and threads along a sweep of 100 smoke jobs in one process. Linux only."""

import subprocess
import sys
import tempfile
from pathlib import Path

JOBS = 100


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        seeds = ",".join(map(str, range(JOBS // 2)))
        line = [sys.executable, "-m", "overopt.pipeline", "-m", "experiment=smoke", f"seed={seeds}"]
        sweep = subprocess.Popen(
            [*line, f"output_dir={scratch}"], stderr=subprocess.PIPE, text=True
        )
        process = Path(f"/proc/{sweep.pid}")
        for text in sweep.stderr or ():
            if text.startswith(tuple(f"[{job}/" for job in (2, 10, 25, 50, 75, JOBS))):
                status = dict(
                    row.split(":") for row in (process / "status").read_text().splitlines()
                )
                print(
                    f"before job {text.split()[0]}: {int(status['VmRSS'].split()[0]) // 1024} MiB, "
                    f"{len(list((process / 'fd').iterdir()))} files, "
                    f"{int(status['Threads'])} threads",
                    flush=True,
                )
        sys.exit(sweep.wait())


if __name__ == "__main__":
    main()
