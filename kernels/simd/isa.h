/* Choosing among the builds of the vector code.
 *
 * A family of kernels has a table of functions. Its vector source, compiled once for each
 * instruction set, defines `const T GRUN_SIMD(name) = { ... }`. Its header says
 * `GRUN_SIMD_DECLARE(T, name)`, which makes `name()` return the table in use. */
#pragma once

#include "common/status.h"

typedef enum grun_isa {
    GRUN_ISA_PORTABLE,
#if defined(__x86_64__)
    GRUN_ISA_AVX2,
    GRUN_ISA_AVX2_VNNI, /* the same build, which may then use AVX-VNNI if the CPU has it */
    GRUN_ISA_AVX512,
#elif defined(__aarch64__)
    GRUN_ISA_NEON,
#endif
    GRUN_ISAS
} grun_isa;

/* The best that this CPU runs. It runs all the lower ones too. */
grun_isa grun_isa_best(void);

/* What ops prepared from now on use: the best, unless capped. Set the cap while nothing runs. */
grun_isa grun_isa_current(void);
void grun_isa_cap(grun_isa highest);

/* Whether the current build may sum products of bytes in one instruction. */
bool grun_isa_dots_bytes(void);

const char *grun_isa_text(grun_isa isa);
GRUN_MUST_CHECK grun_status grun_isa_parse(const char *text, grun_isa *out, grun_error *err);

#if defined(__x86_64__)
#define GRUN_SIMD_BUILDS(prefix, name) \
    prefix name##_portable, prefix name##_avx2, prefix name##_avx2, prefix name##_avx512
#define grun_cpu_relax() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define GRUN_SIMD_BUILDS(prefix, name) prefix name##_portable, prefix name##_neon
#define grun_cpu_relax() __asm__ volatile("yield")
#else
#define GRUN_SIMD_BUILDS(prefix, name) prefix name##_portable
#define grun_cpu_relax() ((void)0)
#endif

#define GRUN_SIMD_DECLARE(type, name)                                      \
    extern const type GRUN_SIMD_BUILDS(, name);                            \
    static inline const type *name(void)                                   \
    {                                                                      \
        static const type *const builds[] = { GRUN_SIMD_BUILDS(&, name) }; \
        return builds[grun_isa_current()];                                 \
    }

#define GRUN_SIMD(name) GRUN_SIMD_EXPAND_(name, GRUN_ISA)
#define GRUN_SIMD_EXPAND_(name, isa) GRUN_SIMD_PASTE_(name, isa)
#define GRUN_SIMD_PASTE_(name, isa) name##_##isa
