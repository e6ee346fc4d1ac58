/* Loading OpenBLAS. It has to be a threaded build, though it is given no threads: Debian's serial
 * build has no lock around its pool of buffers, so concurrent calls corrupt each other. */
#include "kernels/nn/gemm/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define LIBRARY "libopenblas.so.0"

static grun_blas blas;
static grun_error failure;

/* OpenBLAS starts its threads as it is loaded, and only the environment can stop it. That is safe
 * to change only before there are other threads. */
__attribute__((constructor)) static void forbid_threads(void)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
}

static void load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    typeof(openblas_get_parallel) *threading =
        library ? dlsym(library, "openblas_get_parallel") : NULL;
    void *dgemm = threading ? dlsym(library, "cblas_dgemm") : NULL;
    if (!dgemm)
        grun_error_set(&failure, GRUN_FAILED_PRECONDITION, "loading OpenBLAS: %s", dlerror());
    else if (threading() != OPENBLAS_THREAD)
        grun_error_set(&failure, GRUN_FAILED_PRECONDITION,
                       LIBRARY " must be the pthread build of OpenBLAS (libopenblas0-pthread)");
    else
        blas.dgemm = dgemm;
}

grun_status grun_blas_load(const grun_blas **out, grun_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!blas.dgemm)
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "%s", failure.message);
    *out = &blas;
    return GRUN_OK;
}
