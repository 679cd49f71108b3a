"""How a process ends or stands still."""
