"""`make exports`: runs exported projects outside the app, in environments of their own."""
