"""The seconds that a user waits for three commands. The cache is warm, and has no CIFAR-100."""

from statistics import median

from benchmarks.support import report, scratch, timed_command

ROUNDS = 5


def main() -> None:
    seconds = {}
    for name, arguments in ("help", ["--help"]), ("dry_run", ["cifar100", "--dry-run"]):
        seconds[name] = median(timed_command("mers_ray.sweep", *arguments) for _ in range(ROUNDS))
    with scratch() as out:
        seconds["quickstart"] = timed_command("mers_ray.sweep", "quickstart", "--out", out)
    report(seconds=seconds)


if __name__ == "__main__":
    main()
