/* What the process may use of the machine. */
#pragma once

#include "common/base.h"

typedef struct grun_machine {
    int cpus;
    size_t memory_bytes;
} grun_machine;

/* The CPUs of the affinity mask and the physical memory, lowered by the limits of the process's
 * cgroups (v1 or v2) and their ancestors. /proc and /sys are read under `root`, which is "" except
 * in tests. */
grun_machine grun_machine_measure(const char *root);
