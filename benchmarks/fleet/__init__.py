"""What servers cost the PostgreSQL database that they share, and a model of many."""
