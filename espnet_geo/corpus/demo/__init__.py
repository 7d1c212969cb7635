"""The synthetic demo corpus. It says nothing about real dialects."""
