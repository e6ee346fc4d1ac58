kernel_sources += files(
  'batches.c',
  'blocks.c',
  'concat.c',
  'copy.c',
  'diagonals.c',
  'gather.c',
  'indices.c',
  'operands.c',
  'pad.c',
  'places.c',
  'reorder.c',
  'room.c',
  'shape.c',
  'slice.c',
)
vector_sources += files('copiers_vector.c')
