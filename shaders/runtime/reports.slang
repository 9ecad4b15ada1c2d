// Reports an error to the host, which raises it at the next wait or read. The host side is `reports.py`.
module reports;

// Only the first error since the host last looked is kept.
[ForceInline]
public void report_error(RWByteAddressBuffer report, uint message, uint4 details) {
    uint earlier;
    report.InterlockedCompareExchange(0, 0, message, earlier);
    if (earlier == 0)
        for (uint at = 0; at < 4; at++) report.Store(4 + 4 * at, details[at]);
}
