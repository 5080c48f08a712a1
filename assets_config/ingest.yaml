# In sweep JSON, set pad_m/n/k to true for `mem` kernels, as CK's converter does.
# built_pad_m/n/k always keep the flags that the kernel was built with.
mem_pad_fixup: true

# A speed above this multiple of the device's peak is not valid. Cards boost past their sheets.
peak_margin: 1.25

# The inbox sensor takes a file once it has not changed for this long.
settle_seconds: 5
# Settled files wait this long at most for others that are still being written.
batch_wait_seconds: 60
