"""Computer-aided diagnosis from brain MRI, with scores that hold on new patients."""
