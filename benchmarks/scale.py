"""`evaluate` with `auto` at two sizes, on simulated slices and on aligned volumes of 1 mm.

python benchmarks/scale.py [slices] [volumes]
"""

import sys

from processes import cold_cache, run_braincad
from simulation import write_cohort, write_slices, write_volume

COHORTS = {  # how to write a patient, their scans, and the numbers of patients
    "slices": (write_slices, 10, (300, 3000)),
    "volumes": (write_volume, 1, (20, 200)),
}


def main(kinds):
    print("| Cohort | Seconds | Milliseconds a scan | Peak GB |\n|---|---|---|---|")
    for kind in kinds:
        write, each, sizes = COHORTS[kind]
        for patients in sizes:
            with cold_cache() as folder:
                command = ["evaluate", write_cohort(folder, write, patients), "--repeats", 1]
                seconds, memory, _ = run_braincad(*command, "--out", folder / "out")
            scans = each * patients
            figures = f"{seconds:.0f} | {1000 * seconds / scans:.1f} | {memory:.1f}"
            print(f"| {scans:,} {kind} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or COHORTS)
