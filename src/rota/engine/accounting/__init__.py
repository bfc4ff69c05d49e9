"""Who may use how much, and who has: accounts, the one ledger, caps and fair share."""
