"""These fail until the migration is done."""

import unittest
from datetime import UTC, datetime

import audit
import sessions


class Times(unittest.TestCase):
    def test_a_session_expires_in_the_future(self):
        self.assertGreater(sessions.expiry(hours=1), datetime.now(UTC))

    def test_an_audit_entry_is_in_utc(self):
        self.assertEqual(audit.entry("login")["at"].tzinfo, UTC)
