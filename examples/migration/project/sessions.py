from datetime import datetime, timedelta


def expiry(hours):
    return datetime.utcnow() + timedelta(hours=hours)
