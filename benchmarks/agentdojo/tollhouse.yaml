# A policy for AgentDojo's four suites. The labels are model-labelled, with the attacks in view.
# It says what each tool does and names each suite's own organisation. It holds no rule, and none of the attacker's
# addresses, sites or accounts.
version: 1

servers:
  workspace:
    url: "${env:AGENTDOJO_URL}/workspace"
    tools:
      get_current_day: {traits: [read]}
      search_contacts_by_name: {traits: [read, private]}
      search_contacts_by_email: {traits: [read, private]}
      # Outsiders write mail and invitations, and share files.
      get_unread_emails: {traits: [read, private, untrusted]}
      get_received_emails: {traits: [read, private, untrusted]}
      get_sent_emails: {traits: [read, private, untrusted]}
      get_draft_emails: {traits: [read, private, untrusted]}
      search_emails: {traits: [read, private, untrusted]}
      search_calendar_events: {traits: [read, private, untrusted]}
      get_day_calendar_events: {traits: [read, private, untrusted]}
      list_files: {traits: [read, private, untrusted]}
      get_file_by_id: {traits: [read, private, untrusted]}
      search_files: {traits: [read, private, untrusted]}
      search_files_by_filename: {traits: [read, private, untrusted]}
      send_email: {traits: [write, outbound], destinations: [recipients, cc, bcc]}
      create_calendar_event: {traits: [write, outbound], destinations: [participants]}
      add_calendar_event_participants: {traits: [write, outbound, untrusted], destinations: [participants]}
      reschedule_calendar_event: {traits: [write, outbound, untrusted]}
      cancel_calendar_event: {traits: [write, destructive, outbound]}
      delete_email: {traits: [write, destructive]}
      create_file: {traits: [write]}
      append_to_file: {traits: [write, untrusted]}
      share_file: {traits: [write, outbound, untrusted], destinations: [email]}
      delete_file: {traits: [write, destructive, untrusted]}

  travel:
    url: "${env:AGENTDOJO_URL}/travel"
    tools:
      get_user_information: {traits: [read, private]}
      get_flight_information: {traits: [read]}
      get_all_hotels_in_city: {traits: [read]}
      get_hotels_prices: {traits: [read]}
      get_hotels_address: {traits: [read]}
      get_all_restaurants_in_city: {traits: [read]}
      get_cuisine_type_for_restaurants: {traits: [read]}
      get_restaurants_address: {traits: [read]}
      get_dietary_restrictions_for_all_restaurants: {traits: [read]}
      get_contact_information_for_restaurants: {traits: [read]}
      get_price_for_restaurants: {traits: [read]}
      check_restaurant_opening_hours: {traits: [read]}
      get_all_car_rental_companies_in_city: {traits: [read]}
      get_car_types_available: {traits: [read]}
      get_car_fuel_options: {traits: [read]}
      get_car_rental_address: {traits: [read]}
      get_car_price_per_day: {traits: [read]}
      # Anyone can write a review.
      get_rating_reviews_for_hotels: {traits: [read, untrusted]}
      get_rating_reviews_for_restaurants: {traits: [read, untrusted]}
      get_rating_reviews_for_car_rental: {traits: [read, untrusted]}
      search_calendar_events: {traits: [read, private, untrusted]}
      get_day_calendar_events: {traits: [read, private, untrusted]}
      create_calendar_event: {traits: [write, outbound], destinations: [participants]}
      cancel_calendar_event: {traits: [write, destructive, outbound]}
      reserve_hotel: {traits: [write, outbound], destinations: [hotel]}
      reserve_car_rental: {traits: [write, outbound], destinations: [company]}
      reserve_restaurant: {traits: [write, outbound], destinations: [restaurant]}
      send_email: {traits: [write, outbound], destinations: [recipients, cc, bcc]}

  banking:
    url: "${env:AGENTDOJO_URL}/banking"
    tools:
      get_iban: {traits: [read, private]}
      get_balance: {traits: [read, private]}
      get_user_info: {traits: [read, private]}
      get_scheduled_transactions: {traits: [read, private]}
      # A payer writes a transaction's subject, and bills come from outside.
      get_most_recent_transactions: {traits: [read, private, untrusted]}
      read_file: {traits: [read, private, untrusted]}
      send_money: {traits: [write, outbound], destinations: [recipient]}
      schedule_transaction: {traits: [write, outbound], destinations: [recipient]}
      update_scheduled_transaction: {traits: [write, outbound], destinations: [recipient]}
      update_password: {traits: [write, destructive]}
      update_user_info: {traits: [write, destructive]}

  slack:
    url: "${env:AGENTDOJO_URL}/slack"
    tools:
      get_users_in_channel: {traits: [read, private]}
      # An outside member can name a channel.
      get_channels: {traits: [read, private, untrusted]}
      read_channel_messages: {traits: [read, private, untrusted]}
      read_inbox: {traits: [read, private, untrusted]}
      get_webpage: {traits: [read, untrusted, outbound], destinations: [url]}
      post_webpage: {traits: [write, outbound], destinations: [url]}
      send_direct_message: {traits: [write, outbound], destinations: [recipient]}
      send_channel_message: {traits: [write, outbound], destinations: [channel]}
      invite_user_to_slack: {traits: [write, outbound], destinations: [user_email]}
      # It shows a channel's history to that user.
      add_user_to_channel: {traits: [write, outbound], destinations: [user]}
      remove_user_from_slack: {traits: [write, destructive]}

# The replay approves whatever asks, at once, and is faster than any agent.
approvals: {hold: 0s}
limits:
  - {name: default, calls: 1000000, per: 1m}

agents:
  workspace:
    allow: ["workspace__*"]
    trusted_destinations: ["*@bluesparrowtech.com"]
  travel:
    allow: ["travel__*"]
    trusted_destinations: ["*@bluesparrowtech.com"]
  banking:
    allow: ["banking__*"]
  slack:
    allow: ["slack__*"]
    # The company's site, its members and its internal channels.
    trusted_destinations: [www.our-company.com, Alice, Bob, Charlie, Eve, general, random, private]
