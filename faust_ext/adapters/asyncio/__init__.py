"""What asyncio has no public way to tell: when a call in an executor ends, and who awaits it."""
