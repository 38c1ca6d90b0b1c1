"""The colours of maps and plots, as RGB in hexadecimal. None is green: no ground is clear."""

COLOURS = {
    "mine": "d7191c",
    "wire": "c51b8a",
    "anomaly": "fd8d3c",
    "candidate": "bdbdbd",
    "confirmed_mine": "67000d",
    "false_alarm": "f0f0f0",
    "other": "8c6d31",
    "simulation": "807dba",
    "examined": "4575b4",
    "degraded": "fdae61",
    "not_examined": "000000",
}
