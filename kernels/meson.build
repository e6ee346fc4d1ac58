# Each family adds to these. The vector sources are compiled once for each instruction set.
kernel_sources = files('derived.c', 'fact.c', 'host.c', 'op.c', 'pool.c', 'simd/isa.c')
vector_sources = []
kernel_deps = [common_dep]

subdir('array')
subdir('image')
subdir('data')
subdir('math')
subdir('nn')
subdir('random')
subdir('scatter')
subdir('sparse')
subdir('state')
subdir('text')

isa_flags = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = ['-mavx2', '-mfma', '-mf16c']
  isa_flags += {
    'avx2': avx2_flags,
    'avx512': avx2_flags + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  }
elif host_machine.cpu_family() == 'aarch64'
  # GCC's first scheduling pass hoists loads until the GEMM core's sums no longer fit in registers.
  isa_flags += {'neon': cc.get_supported_arguments('-fno-schedule-insns')}
endif

vector_libs = []
foreach isa, flags : isa_flags
  # Coverage of these loops tells a fuzzer nothing, and clang takes minutes to optimise their checks.
  flags += get_option('fuzz') ? ['-fno-sanitize=fuzzer-no-link', '-O0'] : []
  # They parse nothing, and their arrays are meant for registers.
  flags += get_option('b_sanitize') == 'none' ? ['-fno-stack-protector', '-U_FORTIFY_SOURCE'] : []
  vector_libs += static_library(
    'vector_' + isa,
    vector_sources,
    c_args: flags + ['-DGRUN_ISA=' + isa, '-DGRUN_BUILD_' + isa.to_upper()],
    dependencies: kernel_deps,
  )
endforeach

kernels_dep = declare_dependency(
  link_with: static_library(
    'kernels',
    kernel_sources,
    link_whole: vector_libs,
    dependencies: kernel_deps,
  ),
  dependencies: kernel_deps,
)
