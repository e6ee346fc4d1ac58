kernel_sources += files(
  'bounds.c',
  'byte_image.c',
  'byte_map.c',
  'byte_panels.c',
  'byte_product.c',
  'codes.c',
  'gguf.c',
)
vector_sources += files(
  'bounds_vector.c',
  'byte_depthwise_vector.c',
  'byte_epilogue_vector.c',
  'byte_tiles_vector.c',
)
