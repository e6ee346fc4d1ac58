/* Limits, read from made-up cgroup trees. */
#include "server/api/daemon/machine.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/unit/harness/test.h"

#define SELF "proc/self/cgroup"
#define CGROUP "sys/fs/cgroup/"

/* A limit of 0 is the machine's own. */
static const struct {
    const char *files[4][2];
    grun_machine want;
} trees[] = {
    { { { SELF, "0::/\n" },
        { CGROUP "cpu.max", "max 100000\n" },
        { CGROUP "memory.max", "max\n" } } },
    { { { SELF, "0::/a/b\n" },
        { CGROUP "a/b/cpu.max", "50000 100000\n" },
        { CGROUP "a/b/memory.max", "9000000\n" },
        { CGROUP "a/memory.max", "7000000\n" } },
      { 1, 7000000 } },
    { { { SELF, "5:memory:/hidden\n4:cpu,cpuacct:/\n" },
        { CGROUP "memory/memory.limit_in_bytes", "5000000\n" },
        { CGROUP "cpu,cpuacct/cpu.cfs_quota_us", "100000\n" },
        { CGROUP "cpu,cpuacct/cpu.cfs_period_us", "100000\n" } },
      { 1, 5000000 } },
    { { { SELF, "5:memory:/\n4:cpu:/\nrubbish\n" },
        { CGROUP "memory/memory.limit_in_bytes", "9223372036854771712\n" },
        { CGROUP "cpu/cpu.cfs_quota_us", "-1\n" },
        { CGROUP "cpu/cpu.cfs_period_us", "100000\n" } } },
};

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

GRUN_TEST_ROWS(cgroups_lower_the_limits, trees)
{
    char root[] = "/tmp/graphrun-machine-XXXXXX";
    ck_assert(mkdtemp(root));
    grun_machine bare = grun_machine_measure(root), want = trees[_i].want;
    for (size_t i = 0; i < GRUN_COUNT(trees[_i].files) && trees[_i].files[i][0]; i++)
        write_file(root, trees[_i].files[i][0], trees[_i].files[i][1]);
    grun_machine got = grun_machine_measure(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

    ck_assert_int_eq(got.cpus, want.cpus ? want.cpus : bare.cpus);
    ck_assert_uint_eq(got.memory_bytes, want.memory_bytes ? want.memory_bytes : bare.memory_bytes);
}
