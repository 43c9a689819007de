from voice_server.cli.main import main

main()
