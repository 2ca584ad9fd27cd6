"""Quality control: what is measured on every scan, and what that shows about a cohort."""
