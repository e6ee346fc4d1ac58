/* Finding out which instruction sets the CPU has. */
#include "kernels/simd/isa.h"

#include <strings.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

static const char *const names[GRUN_ISAS] = {
    "portable",
#if defined(__x86_64__)
    "avx2",
    "avx2-vnni",
    "avx512",
#elif defined(__aarch64__)
    "neon",
#endif
};

static grun_isa cap = GRUN_ISAS;

#if defined(__x86_64__)
static bool has_avx_vnni;

/* Not every compiler has a name for it, and a virtual machine is slow to answer. */
__attribute__((constructor)) static void find_avx_vnni(void)
{
    unsigned eax, others;
    has_avx_vnni = __get_cpuid_count(7, 1, &eax, &others, &others, &others) && eax & bit_AVXVNNI;
}
#endif

grun_isa grun_isa_best(void)
{
#if defined(__x86_64__)
    /* Every CPU with AVX2 and FMA has F16C too. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return GRUN_ISA_PORTABLE;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 ? GRUN_ISA_AVX512 : has_avx_vnni ? GRUN_ISA_AVX2_VNNI : GRUN_ISA_AVX2;
#else
    return GRUN_ISAS - 1;
#endif
}

grun_isa grun_isa_current(void)
{
    return GRUN_MIN(grun_isa_best(), cap);
}

void grun_isa_cap(grun_isa highest)
{
    cap = highest;
}

bool grun_isa_dots_bytes(void)
{
#if defined(__x86_64__)
    grun_isa isa = grun_isa_current();
    return isa == GRUN_ISA_AVX512 ? __builtin_cpu_supports("avx512vnni")
                                  : isa == GRUN_ISA_AVX2_VNNI && has_avx_vnni;
#else
    return false;
#endif
}

const char *grun_isa_text(grun_isa isa)
{
    return names[isa];
}

grun_status grun_isa_parse(const char *text, grun_isa *out, grun_error *err)
{
    for (grun_isa isa = 0; isa < GRUN_ISAS; isa++) {
        if (strcasecmp(text, names[isa]) == 0) {
            *out = isa;
            return GRUN_OK;
        }
    }
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "unknown instruction set \"%s\"; choose from", text);
    for (grun_isa isa = 0; isa < GRUN_ISAS; isa++)
        grun_error_append(err, "%s %s", isa ? "," : "", names[isa]);
    return GRUN_INVALID_ARGUMENT;
}
