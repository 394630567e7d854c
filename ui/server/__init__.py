"""What the app needs of Gradio and the web server: visitors, uploads, assets and limits on requests."""
