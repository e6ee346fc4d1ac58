engine_sources += files('formats.c', 'rows.c')

subdir('tensorflow')
subdir('onnx')
subdir('layers')
