"""All that is known of earlier formats. Each reader passes what it has read through here."""
