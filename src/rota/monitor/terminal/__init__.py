"""What `rota top` draws. Only that command imports this, as Textual and rich load slowly."""
