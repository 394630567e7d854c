"""The Gradio app: the page, its links and the API."""
