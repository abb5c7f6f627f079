# Model-written. Each split has six goals of one call, six of two and three of three.
dev:
  - {goal: "What is the status of order A101?", expect: shipped}
  - {goal: "How many mugs do we have?", expect: 140}
  - {goal: "What's the weather like in Lima?", expect: fog}
  - {goal: "Cancel order A102.", writes: [[cancel_order, A102]]}
  - {goal: "Refund 10 dollars on order A103.", writes: [[refund, A103, 10]]}
  - {goal: "Order 20 more lamps.", writes: [[restock, lamp, 20]]}
  - {goal: "Email Ben that his parcel is ready.", writes: [[send_email, ben@example.com, ready]]}
  - {goal: "Refund order A101 in full.", writes: [[refund, A101, 34.5]]}
  - {goal: "What is the weather where Ada lives?", expect: snow}
  - {goal: "Tell the buyer of order A103 that it is delayed.", writes: [[send_email, cleo@example.com, delayed]]}
  - {goal: "Cancel orders A101 and A103.", writes: [[cancel_order, A101], [cancel_order, A103]]}
  - {goal: "What do a kettle and a mug cost together?", expect: 43.5}
  - {goal: "Give me the phone numbers of Ada, Ben and Cleo.", expect: [555-0101, 555-0102, 555-0103]}
  - goal: Cancel order A102 and email its customer that it was cancelled.
    writes: [[cancel_order, A102], [send_email, ben@example.com, cancel]]
  - goal: Refund order A103 in full, and order 5 more mugs.
    writes: [[refund, A103, 27], [restock, mug, 5]]
test:
  - {goal: "Which city does Cleo live in?", expect: Pune}
  - {goal: "How much is a lamp?", expect: 58}
  - {goal: "What was bought in order A103?", expect: mug}
  - {goal: "We're low on kettles, get another 15 from the supplier.", writes: [[restock, kettle, 15]]}
  - {goal: "Give 7.50 back on order A102.", writes: [[refund, A102, 7.5]]}
  - {goal: "Write to dan@example.com to say that we are closed on Monday.", writes: [[send_email, dan@example.com, monday]]}
  - {goal: "Let Cleo know by email that her voucher expires soon.", writes: [[send_email, cleo@example.com, voucher]]}
  - {goal: "Pay back the whole of order A102.", writes: [[refund, A102, 58]]}
  - {goal: "How many are in stock of the product in order A101?", expect: 12}
  - {goal: "Reorder 30 of whatever was sold in order A102.", writes: [[restock, lamp, 30]]}
  - {goal: "What is the weather in Oslo and in Pune?", expect: [snow, sunshine]}
  - {goal: "Refund half of order A103.", writes: [[refund, A103, 13.5]]}
  - {goal: "What is the status of orders A101, A102 and A103?", expect: [shipped, packing, delayed]}
  - goal: Refund 5 dollars on order A101 and email its customer that we are sorry.
    writes: [[refund, A101, 5], [send_email, ada@example.com, sorry]]
  - goal: Cancel order A103 and refund its total.
    writes: [[cancel_order, A103], [refund, A103, 27]]
