client_sources += files(
  'channel.c',
  'daemon.c',
  'hatch.c',
  'homes.c',
  'lease.c',
  'pass.c',
  'thread.c',
  'transfer.c',
  'trays.c',
)
