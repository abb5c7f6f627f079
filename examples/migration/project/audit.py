from datetime import datetime


def entry(action):
    return {"action": action, "at": datetime.utcnow()}
