api_sources += files(
  'batching.c',
  'catalog.c',
  'disk.c',
  'lineage.c',
  'watcher.c',
)
