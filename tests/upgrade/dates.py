"""The dates in a fixture's life. The broker's clock is set to them, so a fixture never ages."""

from faults.traffic import HOUR

DAY = 24 * HOUR
YEAR = 365 * DAY

MADE = 1_893_502_800_000  # 13:00 UTC on 1 January 2030
OPENED = MADE + HOUR
NEAR, FAR = 2 * DAY, 5 * YEAR  # the waits of TTLs, back-offs and delays
BETWEEN_DEADLINES = OPENED + 3 * DAY
AFTER_DEADLINES = OPENED + 6 * YEAR
FAR_DATE = MADE + 90 * YEAR
