kernel_sources += files(
  'conv.c',
  'conv_filter_gradient.c',
  'conv_transpose.c',
  'depthwise.c',
  'pooling.c',
  'pooling_gradient.c',
  'small_conv.c',
  'window.c',
  'winograd.c',
  'winograd_gradient.c',
)
vector_sources += files(
  'depthwise_vector.c',
  'pooling_vector.c',
  'small_conv_vector.c',
  'winograd_vector.c',
)
