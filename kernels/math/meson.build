kernel_sources += files(
  'argmax.c',
  'determinant.c',
  'fourier.c',
  'join.c',
  'keys.c',
  'map.c',
  'reduce.c',
  'scan.c',
  'search.c',
  'softmax.c',
  'sweep.c',
  'tiling.c',
  'top_k.c',
)
vector_sources += files(
  'arithmetic.c',
  'bytes_vector.c',
  'cast.c',
  'functions.c',
  'lines_vector.c',
  'logic.c',
  'softmax_vector.c',
  'special.c',
  'sweep_vector.c',
  'tiling_vector.c',
  'top_k_vector.c',
)
kernel_deps += dependency('sleef')
