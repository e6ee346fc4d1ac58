kernel_sources += files(
  'blas.c',
  'gemm.c',
  'matmul.c',
  'panels.c',
  'patches.c',
  'plain.c',
  'product.c',
)
vector_sources += files('tiles_vector.c')
# Only OpenBLAS's header: blas.c loads the library when it is needed.
kernel_deps += dependency('openblas').partial_dependency(compile_args: true, includes: true)
