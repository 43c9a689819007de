"""The interfaces that models implement, and the code that loads and schedules them."""
