"""Who is who: tables, folder layouts, look-alikes and the simulated cohort."""
