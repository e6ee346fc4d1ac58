/* Reading CPU and memory limits from the kernel. */
#include "server/api/daemon/machine.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The number in a column of a one-line file. No file, "max" and -1 all mean no limit. */
static double read_limit(const char *folder, const char *name, int column)
{
    char path[PATH_MAX + 32], words[2][32] = { "", "" };
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    double limit = column < count ? strtod(words[column], NULL) : 0;
    return limit > 0 ? limit : INFINITY;
}

static void lower_cpus(grun_machine *machine, double quota, double period)
{
    if (isfinite(quota) && isfinite(period))
        machine->cpus = (int)fmin(machine->cpus, ceil(quota / period));
}

static void apply_cgroup(grun_machine *machine, const char *folder)
{
    lower_cpus(machine, read_limit(folder, "cpu.max", 0), read_limit(folder, "cpu.max", 1));
    lower_cpus(machine, read_limit(folder, "cpu.cfs_quota_us", 0),
               read_limit(folder, "cpu.cfs_period_us", 0));
    double memory_bytes =
        fmin(read_limit(folder, "memory.max", 0), read_limit(folder, "memory.limit_in_bytes", 0));
    machine->memory_bytes = (size_t)fmin((double)machine->memory_bytes, memory_bytes);
}

/* A line reads "ID:CONTROLLERS:PATH". Version 1 mounts each hierarchy under the names of its
 * controllers, and version 2 lists none. A container sees its own cgroup as the root. */
static void apply_hierarchy(grun_machine *machine, const char *root, char *line)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *path = strsep(&line, "\n");
    while (path) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, path);
        apply_cgroup(machine, folder);
        char *last_slash = strrchr(path, '/');
        if (!last_slash)
            break;
        *last_slash = '\0';
    }
}

grun_machine grun_machine_measure(const char *root)
{
    cpu_set_t allowed;
    grun_machine machine = {
        .cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                    ? CPU_COUNT(&allowed)
                    : (int)sysconf(_SC_NPROCESSORS_ONLN),
        .memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
    };

    char line[PATH_MAX / 2];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *cgroups = fopen(line, "re");
    if (!cgroups)
        return machine;
    while (fgets(line, sizeof line, cgroups))
        apply_hierarchy(&machine, root, line);
    fclose(cgroups);
    return machine;
}
