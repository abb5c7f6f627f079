"""Tools that ship with Planray, each off until configured."""
