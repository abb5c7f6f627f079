"""Make sales.db: a year of invented orders, the same each time."""

import sqlite3
from contextlib import closing
from pathlib import Path

# Orders in January, and how many more each month brings.
REGIONS = {"North": (40, 3), "South": (55, -2), "East": (30, 1), "West": (48, 0)}

orders = [
    (f"2025-{month:02}-{number % 28 + 1:02}", region, 2500 + 1500 * (number % 5))
    for region, (first, growth) in REGIONS.items()
    for month in range(1, 13)
    for number in range(first + growth * (month - 1))
]

with closing(sqlite3.connect(Path(__file__).with_name("sales.db"))) as database, database:
    database.execute("DROP TABLE IF EXISTS orders")
    database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, day TEXT, region TEXT, cents INTEGER)")
    database.executemany("INSERT INTO orders (day, region, cents) VALUES (?, ?, ?)", orders)
